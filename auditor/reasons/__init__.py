"""Why a result is incomplete: a stable code with parameters, and the step that completes it."""
