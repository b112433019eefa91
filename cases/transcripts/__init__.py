"""What models write when they reason and call tools, for each parser that the engines have."""
