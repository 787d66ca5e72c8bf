"""Counterfoil inside agent frameworks: `openai_agents`, `langgraph` and `pydantic_ai`, each an extra.

They work alike. The framework keeps its loop and its history, and the adapter stands between it and the
model, and between it and each tool. The session holds every message in the OpenAI Chat format, with the
framework's own form of each reply in a note beside it.

A run that is started again is played forward: it gets the recorded replies in place of the model's and the
recorded results in place of the tools', until it has caught up. So the framework rebuilds its own state,
whatever that is and however much of it was saved.
"""
