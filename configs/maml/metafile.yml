Collections:
- Name: MAML
  README: configs/maml/README.md
  Paper:
    Title: Model-Agnostic Meta-Learning for Fast Adaptation of Deep Networks
Models:
- Name: maml_conv4_omniglot
  In Collection: MAML
  Config: configs/maml/maml_conv4_omniglot.py
  Results:
  - Task: Few-Shot Image Classification
    Dataset: Omniglot
    Metrics:
      5-way 1-shot accuracy: 94.59
      5-way 1-shot accuracy, transductive: 95.37
