"""The demo, the GPU check, and reproductions of the two papers' tables with their published results."""
