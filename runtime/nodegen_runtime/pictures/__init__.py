"""Pictures of graphs and memory plans, as Graphviz text and as SVG."""
