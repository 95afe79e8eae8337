Import:
- configs/csam/metafile.yml
