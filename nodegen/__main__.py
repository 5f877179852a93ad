from nodegen.cli import main

raise SystemExit(main())
