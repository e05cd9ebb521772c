from .client import mod as mod
from .gradients import gradient_reply as gradient_reply
from .strategy import Strategy as Strategy
