from .google_adk import GoogleADKAdapter as GoogleADKAdapter
from .runnables import LangChainAdapter as LangChainAdapter
from .runnables import LangGraphAdapter as LangGraphAdapter
from .runnables import RunnableConfigMapper as RunnableConfigMapper
from .runnables import RunnableFactory as RunnableFactory
from .runnables import RunnableInputMapper as RunnableInputMapper
from .runnables import RunnableOutputMapper as RunnableOutputMapper
from .runnables import RunnableUsageMapper as RunnableUsageMapper
