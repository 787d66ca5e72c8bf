from counterfoil.cli import main

raise SystemExit(main())
