import sys

from jobserver.cli import main

sys.exit(main())
