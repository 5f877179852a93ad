# The site that `make docs` builds, with Zensical.
site_name: nodegen
site_description: One YAML entry is a whole op, and one folder of YAML is a whole accelerator.
use_directory_urls: false

theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: {permalink: true, toc_depth: 3}

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/first-graph.md
      - tutorials/adding-an-op.md
      - tutorials/an-op-in-pytorch.md
      - tutorials/deploying-a-model.md
      - tutorials/building-an-accelerator.md
      - tutorials/a-quantized-model.md
  - Guides:
      - guides/packs.md
      - guides/elements.md
      - guides/testing-ops.md
      - guides/onnx.md
      - guides/pytorch.md
      - guides/sizes.md
      - guides/training.md
      - guides/quantization.md
      - guides/c-backend.md
      - guides/bundles.md
      - guides/optimizer.md
      - guides/backends.md
      - guides/accelerators.md
      - guides/device-compiler.md
      - guides/sweeps.md
      - guides/hardware.md
      - guides/comparing.md
      - guides/glow.md
      - guides/architecture.md
  - Reference:
      - The spec language:
          - reference/spec/index.md
          - reference/spec/nodes.md
          - reference/spec/behaviour.md
          - reference/spec/formulas.md
          - reference/spec/instructions.md
          - reference/spec/rewrites.md
          - reference/spec/backends.md
          - reference/spec/devices.md
          - reference/spec/aten.md
      - The standard ops: reference/ops.md
      - The Python API:
          - reference/api/index.md
          - A generated package: reference/api/builders.md
          - nodegen_runtime: reference/api/runtime.md
          - testing: reference/api/testing.md
          - c_backend: reference/api/c_backend.md
          - quantization: reference/api/quantization.md
          - training: reference/api/training.md
          - debugging: reference/api/debugging.md
          - text: reference/api/text.md
          - pictures: reference/api/pictures.md
          - standard: reference/api/standard.md
          - backend: reference/api/backend.md
          - editing: reference/api/editing.md
          - targets: reference/api/targets.md
      - Commands: reference/commands.md
      - reference/text.md
      - reference/precision.md
      - reference/onnx.md
      - reference/formats.md
      - reference/limits.md
      - reference/compatibility.md
      - reference/performance.md
