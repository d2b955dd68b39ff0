from clsweep.orchestrator.cli import main

main()
