from edgehaul.cli import main

main()
