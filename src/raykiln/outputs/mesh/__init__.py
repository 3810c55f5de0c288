"""From a trained model to a coloured triangle mesh."""
