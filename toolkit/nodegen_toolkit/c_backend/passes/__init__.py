"""What the backend changes in a graph: the types of products, and what is fused."""
