"""Classification of a document's lines and spans as prose or markup."""
