method: gepoc
max_width: ${if_demo:0.35,null} # null: 0.20, or 0.10 where the predictive range decides
confidence: 0.95
target: null # also stop once the range lies wholly above or below this value
