"""Design matrices as linear operators."""
