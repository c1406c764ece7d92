from netkiln.cli import main

main()
