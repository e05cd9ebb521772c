from .client import mod as mod
from .strategy import Strategy as Strategy
