from penline.cli import main

main()
