class ConstantAgent:
    def __init__(self, action, convert, failing_action=None):
        self.action, self.failing_action = convert(action), failing_action

    def act(self, obs):
        if self.action == self.failing_action:
            raise RuntimeError(f"action {self.action} is not supported")
        return self.action

    def update(self, obs, action, reward):
        pass
