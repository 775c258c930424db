"""SigLIP2's image and text encoders (Tschannen et al., 2025), built directly from its weights file.

Importing transformers would add seconds to every search, and it would load both encoders to use one.
"""
