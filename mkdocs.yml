site_name: fluvial
site_description: Deep learning in pure Python
site_dir: build/site
use_directory_urls: false  # so that the pages also open as files
hooks: [scripts/website/hooks.py]
watch: [README.md, CONTRIBUTING.md]

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Overview: index.md  # README.md
      - installing.md
      - quickstart.md
      - From PyTorch: from-pytorch.md
      - from-oneflow.md
      - differences.md
  - Guides:
      - Basics:
          - autograd.md
          - compile.md
          - training.md
          - checkpoints.md
          - cuda.md
      - Several ranks:
          - distributed.md
          - parallelism.md
          - launching.md
          - collectives.md
      - Models and data:
          - trainer.md
          - models.md
          - vision.md
          - records.md
          - examples.md
  - API reference: []  # filled in by the hooks
  - Measurements:
      - performance.md
      - conformance.md
      - reliability.md
  - Development:
      - contributing.md  # CONTRIBUTING.md
      - architecture.md
      - adding-an-op.md

theme:
  name: material
  font: false  # the default ones come from another host
  logo: assets/logo.svg
  favicon: assets/logo.svg
  features:
    - content.code.copy
    - navigation.footer
    - navigation.prune
    - navigation.sections
    - navigation.tabs
    - toc.follow
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: custom
      accent: custom
      toggle: {icon: material/weather-night, name: Dark colours}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: custom
      accent: custom
      toggle: {icon: material/weather-sunny, name: Light colours}
extra_css: [assets/site.css]
extra:
  generator: false

plugins:
  - search:
      separator: '[\s\-.,:;=()\[\]"/]+'

markdown_extensions:
  - attr_list
  - md_in_html
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
