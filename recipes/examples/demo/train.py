from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

accuracy = cross_val_score(SVC(), *load_digits(return_X_y=True)).mean()
print(f"scikit-learn reads {accuracy:.0%} of the digits correctly")
