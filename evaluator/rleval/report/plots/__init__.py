"""The figures. Importing these modules imports matplotlib, which is slow."""
