Import:
- configs/bam/metafile.yml
- configs/classify/metafile.yml
- configs/csam/metafile.yml
- configs/dbam/metafile.yml
- configs/dinov2/metafile.yml
- configs/hsnet/metafile.yml
- configs/pfenet/metafile.yml
- configs/protonet/metafile.yml
- configs/relation_net/metafile.yml
