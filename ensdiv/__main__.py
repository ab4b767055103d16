from ensdiv.cli import main

main()
