"""`python -m tests.support.hosts` installs the hosts. Nothing else looks for newer ones."""

import sys

from tests.support import programs
from tests.support.hosts import install

try:
    install.packages(again=install.NEWEST)
except programs.Missing as missing:
    sys.exit(str(missing))
print("Hosts:", ", ".join(map(" ".join, install.versions().items())), file=sys.stderr)
