"""From raw input to answers, without torch. Training, evaluation and serving all call this one code."""
