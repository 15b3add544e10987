site_name: lowrank-dpm
site_description: A fast deformable part model object detector
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

hooks: [recipes/reference.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Jobs: [faces.md, examples.md, own-objects.md, counting.md]
  - Using it:
      - commands.md
      - detecting.md
      - deploying.md
      - models.md
      - training.md
      - datasets.md
      - evaluating.md
      - calibrating.md
      - images.md
      - backends.md
      - low-rank.md
      - cluster.md
      - migrating.md
  - Reference: [reference.md, model-file.md]
  - How it works: [algorithms.md, performance.md, papers.md, architecture.md]
