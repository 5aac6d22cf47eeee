from olmwatch.cli import main

main()
