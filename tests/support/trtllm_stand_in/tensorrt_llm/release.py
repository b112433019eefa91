import os

RELEASE = os.environ.get("STAND_IN_RELEASE", "dev")
VERSION = {"1.0": "1.0.0", "1.2": "1.2.1", "dev": "1.4.0rc4"}[RELEASE]
FIRST, DEV = RELEASE == "1.0", RELEASE == "dev"
