method: gepoc
max_width: ${if_demo:0.35,0.20}
confidence: 0.95
target: null # also stop once the range lies wholly above or below this accuracy
