from servemark.cli import main

main()
