"""The types that every layer shares, and the errors."""

import time

IMPORTED_AT = time.time()  # about when the user's own code was loaded
