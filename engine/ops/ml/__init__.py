"""The `ai.onnx.ml` operators, which scikit-learn, LightGBM and XGBoost models are made of."""

ML = "ai.onnx.ml"
