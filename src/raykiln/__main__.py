from raykiln.cli.main import main

raise SystemExit(main())
