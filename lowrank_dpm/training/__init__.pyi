from .from_examples import train_from_examples as train_from_examples
from .trainer import train as train
from .trainer import train_many as train_many
