site_name: fairmargin
use_directory_urls: false # so that the built site opens from its folder
exclude_docs: scripts/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # GitHub's fragments, so that a link works in the plain files too.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            docstring_style: numpy
            docstring_options: { warn_missing_types: false }
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: index.md
  - install.md
  - tutorial.md
  - Guides:
      - guides/lending.md
      - guides/screening.md
      - guides/boosters.md
      - guides/networks.md
      - guides/clusters.md
      - guides/serving.md
      - guides/migrating.md
      - guides/cpp.md
      - gpu.md
  - Concepts:
      - concepts/choosing.md
      - concepts/rules.md
      - concepts/confidence.md
      - concepts/report.md
      - concepts/proxies.md
      - concepts/models.md
      - concepts/regression.md
      - concepts/many-classes.md
      - concepts/losses.md
      - concepts/selection.md
  - Reference:
      - reference/estimators.md
      - reference/measuring.md
      - reference/losses.md
      - reference/fitting.md
      - reference/report.md
      - reference/searches.md
      - reference/boosters.md
      - reference/pytorch.md
      - reference/dask.md
      - reference/export.md
      - reference/limits.md
      - reference/method.md
  - Evidence:
      - evidence/performance.md
      - evidence/guarantees.md
      - evidence/ferm.md
      - evidence/fbi.md
      - evidence/data.md
  - development.md
