"""The runs of one engine as a whole: which are in memory, when they wake, how they are reached."""
