from tfcyto.device import start_keras

start_keras()
