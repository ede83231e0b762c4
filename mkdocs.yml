site_name: demur
site_description: Deep ensembles with conformal intervals and out-of-distribution alarms.
strict: true  # do not build with --quiet, which hides the warnings from this check too
use_directory_urls: false  # so that the site also opens from disk
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
watch: [src, examples, README.md, CHANGELOG.md, CONTRIBUTING.md]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the site loads nothing from other hosts
  features: [navigation.tabs, navigation.footer, content.code.copy]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that GitHub makes, so that one link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: ["docs/hooks.py:ComputedDocstrings"]
            docstring_section_style: list
            docstring_options:
              # One entry may describe several arguments, as in "n_members, max_steps: ...".
              warn_unknown_params: false
              warn_missing_types: false
            filters:
              - "!^_"
              # What demur itself calls on the settings objects.
              - "!^(adjust|head_bound|named|takes_masks|to_json|from_json)$"
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

# docs/hooks.py adds the pages that are not in docs/: the home page, api/, examples/ and the last three.
nav:
  - Home: index.md
  - Manual:
      - Tutorial: tutorial.md
      - Guarantees: guarantees.md
      - Safeguards: safeguards.md
      - Your data:
          - Tables in and out: input.md
          - Time: time.md
          - Many series: series.md
          - Groups: groups.md
          - Rare classes and decisions: decisions.md
          - Skewed targets: skewed.md
          - Several targets: targets.md
          - No target: novelty.md
          - Text: text.md
          - Images: images.md
          - Defects in photographs: defects.md
      - Your model:
          - Guarding your own model: guard.md
          - Training: training.md
          - Evaluation: evaluation.md
          - Production: production.md
          - The model file: model-file.md
      - Research:
          - Methods: methods.md
          - PyTorch: pytorch.md
  - Reference:
      - Overview: reference.md
      - demur: api/demur.md
      - demur.nn: api/demur.nn.md
      - demur.plots: api/demur.plots.md
  - Evidence:
      - Tables and speed: evidence/benchmarks.md
      - Business tables: evidence/benchmarks-business.md
      - Time, groups, rare classes and skew: evidence/benchmarks-promises.md
      - Many series: evidence/benchmarks-series.md
      - No target, text and Guard: evidence/benchmarks-alarms.md
      - Defects and small tables: evidence/benchmarks-few.md
      - Other networks and several targets: evidence/benchmarks-networks.md
      - Large tables and the service: evidence/benchmarks-service.md
      - Images: evidence/results-images.md
      - The papers reproduced: evidence/results.md
      - The papers' tables: evidence/results-tables.md
  - Project:
      - Architecture: architecture.md
      - Changelog: changelog.md
      - Contributing: contributing.md
      - Licence: licence.md

not_in_nav: /examples/
