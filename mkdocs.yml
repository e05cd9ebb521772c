# The manual as one site: `zensical serve`, or `zensical build`. docs/.nav.yml orders the pages.
site_name: hushgrad
site_dir: build/site
use_directory_urls: false
exclude_docs: "*.py"
strict: true # a broken link or anchor fails the build

extra_css: [wide.css]
theme:
  font: false # no fonts from the network
  features: [navigation.tabs, navigation.footer, content.code.copy]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: { permalink: true }

plugins:
  - search
  - awesome-nav:
      logs: { no_matches: info }
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/public_api.py]
            inherited_members: [load, encode, decode]
            filters: ["!^_"]
            docstring_section_style: list
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
