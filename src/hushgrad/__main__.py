from hushgrad.cli import main

main()
