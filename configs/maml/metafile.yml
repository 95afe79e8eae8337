Collections:
- Name: MAML
  README: configs/maml/README.md
  Paper:
    Title: Model-Agnostic Meta-Learning for Fast Adaptation of Deep Networks
Models: []
