"""The compiled core's records, its threads and devices, and its loss kernel."""
