from gramnet.cli import main

raise SystemExit(main())
