"""Pure functions that inspect values. A data library is imported only for a value of one of its types."""
