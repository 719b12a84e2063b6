"""scikit-learn's tf-idf of words and pairs, with LinearSVC: `train|test TABLE MODEL`."""

import pickle
import sys

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

if __name__ == "__main__":
    job, table, model = sys.argv[1:]
    rows = pd.read_csv(table, keep_default_na=False)
    if job == "train":
        pipeline = make_pipeline(
            TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), LinearSVC()
        )
        with open(model, "wb") as file:
            pickle.dump(pipeline.fit(rows["text"], rows["label"]), file)
    else:
        with open(model, "rb") as file:
            print(pickle.load(file).score(rows["text"], rows["label"]))
