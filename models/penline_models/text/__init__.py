"""Text processing that the back ends and the server share. It imports no tensor library."""
