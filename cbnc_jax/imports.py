"""Libraries that are slow to import and seldom needed are imported late, under this lock.

Two threads that import packages which import each other would otherwise be handed half-made modules.
"""

import threading

LATE_IMPORT = threading.RLock()
