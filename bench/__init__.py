"""Times recurd beside the frameworks it replaces. docs/performance.md gives the method."""
