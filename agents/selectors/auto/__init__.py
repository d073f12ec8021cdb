"""AutoSelect and its parts."""
