from gpunb.cli import main

raise SystemExit(main())
